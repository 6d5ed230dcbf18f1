"""The process that starts or follows a job, and records it. It never imports Textual."""
