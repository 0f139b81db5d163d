"""SQL tables and queries: what spans flows, and the read model. The store never decides a flow limit."""
