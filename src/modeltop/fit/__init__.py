"""What a command needs of memory, and what the machine has to give."""
