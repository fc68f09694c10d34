<mujoco model="cactus">
  <default>
    <default class="cactus_orange"><geom rgba="0.95 0.45 0.08 1"/></default>
    <default class="cactus_black"><geom rgba="0.1 0.1 0.11 1"/></default>
    <default class="cactus_green"><geom rgba="0.16 0.56 0.22 1"/></default>
    <default class="cactus_pink"><geom rgba="0.93 0.38 0.62 1"/></default>
    <default class="cactus_white"><geom rgba="0.93 0.92 0.88 1"/></default>
  </default>
  <worldbody>
    <body name="cactus">
      <!-- Pot, rim and soil -->
      <geom class="cactus_orange" type="cylinder" fromto="0 0 0 0 0 0.12" size="0.095"/>
      <geom class="cactus_orange" type="cylinder" fromto="0 0 0.105 0 0 0.14" size="0.113"/>
      <geom class="cactus_black" type="cylinder" fromto="0 0 0.13 0 0 0.145" size="0.098"/>
      <!-- Trunk -->
      <geom class="cactus_green" type="capsule" fromto="0 0 0.15 0 0 0.44" size="0.05"/>
      <!-- Three arms at different heights and bearings -->
      <geom class="cactus_green" type="cylinder" fromto="0 0 0.24 0.06 0.125 0.25" size="0.03"/>
      <geom class="cactus_green" type="capsule" fromto="0.06 0.125 0.25 0.06 0.125 0.36" size="0.034"/>
      <geom class="cactus_green" type="cylinder" fromto="0 0 0.31 0.04 -0.12 0.32" size="0.027"/>
      <geom class="cactus_green" type="capsule" fromto="0.04 -0.12 0.32 0.04 -0.12 0.42" size="0.031"/>
      <geom class="cactus_green" type="cylinder" fromto="0 0 0.2 -0.14 -0.03 0.215" size="0.026"/>
      <geom class="cactus_green" type="capsule" fromto="-0.14 -0.03 0.215 -0.14 -0.03 0.3" size="0.03"/>
      <!-- Flowers -->
      <geom class="cactus_pink" type="cylinder" fromto="0.06 0.125 0.385 0.065 0.13 0.41" size="0.032"/>
      <geom class="cactus_white" type="cylinder" fromto="0.06 0.125 0.39 0.067 0.132 0.42" size="0.013"/>
      <geom class="cactus_pink" type="cylinder" fromto="-0.02 -0.015 0.465 -0.035 -0.026 0.492" size="0.03"/>
      <geom class="cactus_white" type="box" pos="0.048 -0.01 0.37" size="0.012 0.012 0.012" euler="45 0 0"/>
      <geom class="cactus_pink" type="box" pos="-0.04 0.028 0.33" size="0.014 0.016 0.016" euler="45 0 -35"/>
      <!-- Marks on the pot -->
      <geom class="cactus_white" type="box" pos="0.083 -0.035 0.055" size="0.012 0.028 0.025" euler="0 0 -23"/>
      <geom class="cactus_pink" type="cylinder" fromto="-0.02 0.07 0.055 -0.028 0.099 0.055" size="0.028"/>
      <geom class="cactus_black" type="box" pos="-0.035 -0.084 0.055" size="0.02 0.012 0.02" euler="0 45 0"/>
      <geom class="cactus_white" type="box" pos="-0.084 0.032 0.055" size="0.012 0.012 0.038" euler="0 0 -21"/>
    </body>
  </worldbody>
</mujoco>
