"""From a traced step to machine code, through LLVM. Of `compiled`, it may import `tracing` and `symbolic`."""
