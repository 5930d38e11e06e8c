from moorline_cli.main import main

main()
