"""EndpointSlices with pods' addresses on a secondary network, for headless Services."""
