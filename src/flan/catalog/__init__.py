"""Clusters, Tasks, Templates and the rows behind them."""
