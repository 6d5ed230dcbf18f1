"""What any program may print, or the shell around it. These lines are known by their shape, and name no engine."""

from modeltop.engines.common import crashes, launchers, python, runtime, shell, web

PATTERNS = (*runtime.PATTERNS, *python.PATTERNS, *crashes.PATTERNS, *shell.PATTERNS, *launchers.PATTERNS, *web.PATTERNS)
