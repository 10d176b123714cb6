from neurop.cli import main

main()
