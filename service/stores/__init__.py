"""Where sessions outlive the process. `base` states what a store must do."""
