"""The folders mirror those of effectgate/. kit/ tests the experiment, and slow/ has its own command."""
