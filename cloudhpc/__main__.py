from cloudhpc.cli.main import main

main()
