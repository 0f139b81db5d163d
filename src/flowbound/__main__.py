from flowbound.cli import main

main()
