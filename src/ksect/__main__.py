from ksect.orchestrator.cli.main import main

main()
