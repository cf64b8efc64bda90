"""What people and the controller do to a store."""
