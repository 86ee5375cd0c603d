from streamfit_adapters.cli import main

main()
