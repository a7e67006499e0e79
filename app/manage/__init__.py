"""Every administrative operation, once. The CLI, the console, the API and deployment files all come here."""
