"""A trained model in use: predicting with it, scoring it, and handing it out."""
