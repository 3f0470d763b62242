from stepwatch._cli import main

main()
