"""What any program may print, or the shell around it. These lines are known by their shape, and name no engine."""

from modeltop.engines.common import runtime, shell

PATTERNS = (*runtime.PATTERNS, *shell.PATTERNS)
