"""The label-consistent restricted Boltzmann machine of Verma, Patel and Majumdar."""
