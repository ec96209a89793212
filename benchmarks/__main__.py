from benchmarks.kernels import main

raise SystemExit(main())
