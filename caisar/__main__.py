from caisar.cli import main

main()
