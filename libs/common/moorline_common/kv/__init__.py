"""Records in JetStream key-value buckets, written by compare-and-swap."""
