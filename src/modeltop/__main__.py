from modeltop.cli import main

main()
