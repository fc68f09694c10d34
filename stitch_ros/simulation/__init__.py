"""The MuJoCo simulator: scenes, rendering, camera effects and the mobile base."""
