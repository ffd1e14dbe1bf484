from insitu_sr.cli.main import main

main()
