"""From CRSP exports and price files to returns, features and labels."""
