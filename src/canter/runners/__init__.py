"""The loops that join an env to an agent."""
