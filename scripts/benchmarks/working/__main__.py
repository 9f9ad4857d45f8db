from stepswarm.scripts.benchmarks.working.command import main

if __name__ == "__main__":
    main()
