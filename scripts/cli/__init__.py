"""One module for each command, with its flags. Each may import `shared`, but no other command."""
