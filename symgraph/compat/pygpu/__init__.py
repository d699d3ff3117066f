"""What programs written for pygpu need beyond `symgraph.gpu`."""
