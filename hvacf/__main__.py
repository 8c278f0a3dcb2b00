from hvacf.cli.app import main

main()
