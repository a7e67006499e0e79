"""What the console and the OAuth pages share: templates, browser sessions and signing in."""
