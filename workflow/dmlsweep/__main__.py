from dmlsweep.cli import main

raise SystemExit(main())
