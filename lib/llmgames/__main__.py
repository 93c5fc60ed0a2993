from llmgames.cli import main

raise SystemExit(main())
