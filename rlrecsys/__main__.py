from rlrecsys.cli import main

main()
