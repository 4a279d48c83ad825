"""What stages stand on: storage, file formats, the state database, the cluster and the budget."""
