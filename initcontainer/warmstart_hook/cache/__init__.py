"""Which caches there are, and the variables that point each library at its own."""
