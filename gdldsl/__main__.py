from gdldsl.cli import main

main()
