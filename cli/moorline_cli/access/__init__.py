"""Who may do what on a closed bus, and the certificates and server settings that say so."""
