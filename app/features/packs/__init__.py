"""A team's own tools, resources and prompts, declared in one YAML file."""
