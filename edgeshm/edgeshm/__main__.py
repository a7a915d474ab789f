from edgeshm.cli import main

main()
