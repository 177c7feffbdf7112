"""Translation from users' models to graphs. Each front end loads its library on first use."""
