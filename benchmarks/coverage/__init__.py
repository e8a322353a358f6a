"""Every step, source, option and subcommand, on a small input and a large one, beside what a user
would write instead. These have no targets: they are for finding the worst gap."""
