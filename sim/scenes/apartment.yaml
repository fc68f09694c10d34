# A furnished apartment with six rooms. The start pose is drawn from the seed.
world: apartment
