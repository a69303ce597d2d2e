from stenofarm.cli.main import main

main()
