"""The entrypoint that prefect.yaml deploys to a work pool."""

from shardwise.flows.deployment import recipe_flow

curate = recipe_flow("examples/nightly.yaml")
