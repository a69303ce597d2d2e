"""The bodies of the API's requests and responses, which the client shares."""
