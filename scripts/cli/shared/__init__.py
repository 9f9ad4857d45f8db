"""What commands use: common flags, output, files, plots and recordings. It may import no command."""
