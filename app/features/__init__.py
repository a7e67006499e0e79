"""What a tenant is offered. Each feature turns a tenant into tools, resources and prompts."""
