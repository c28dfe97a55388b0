"""Models other than System One's, each through its maker's SDK. These are optional extras."""
