"""The feature spec and the one encoder, shared by training, batch scoring and serving."""
