<mujoco model="teapot">
  <default>
    <default class="teapot_blue"><geom rgba="0.14 0.32 0.78 1"/></default>
    <default class="teapot_white"><geom rgba="0.93 0.92 0.88 1"/></default>
    <default class="teapot_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
    <default class="teapot_red"><geom rgba="0.8 0.13 0.11 1"/></default>
  </default>
  <worldbody>
    <body name="teapot">
      <!-- Belly and foot -->
      <geom class="teapot_blue" type="ellipsoid" pos="0 0 0.135" size="0.15 0.14 0.12"/>
      <geom class="teapot_white" type="cylinder" fromto="0 0 0 0 0 0.035" size="0.095"/>
      <!-- Lid and knob -->
      <geom class="teapot_white" type="cylinder" fromto="0 0 0.22 0 0 0.255" size="0.08"/>
      <geom class="teapot_blue" type="ellipsoid" pos="0 0 0.255" size="0.068 0.068 0.025"/>
      <geom class="teapot_yellow" type="sphere" pos="0 0 0.295" size="0.024"/>
      <!-- Spout -->
      <geom class="teapot_blue" type="cylinder" fromto="0.11 0 0.1 0.2 0 0.165" size="0.032"/>
      <geom class="teapot_blue" type="cylinder" fromto="0.185 0 0.148 0.232 0 0.245" size="0.023"/>
      <geom class="teapot_white" type="cylinder" fromto="0.222 0 0.235 0.26 0 0.262" size="0.023"/>
      <!-- Handle -->
      <geom class="teapot_white" type="cylinder" fromto="-0.1 0 0.205 -0.225 0 0.225" size="0.016"/>
      <geom class="teapot_white" type="cylinder" fromto="-0.22 0 0.238 -0.235 0 0.12" size="0.017"/>
      <geom class="teapot_white" type="cylinder" fromto="-0.24 0 0.128 -0.11 0 0.065" size="0.016"/>
      <!-- Flower on the right, diamond on the left, spots in front and behind -->
      <geom class="teapot_white" type="cylinder" fromto="0.03 -0.1 0.14 0.042 -0.142 0.145" size="0.045"/>
      <geom class="teapot_red" type="cylinder" fromto="0.03 -0.1 0.14 0.044 -0.15 0.146" size="0.02"/>
      <geom class="teapot_yellow" type="box" pos="-0.015 0.125 0.15" size="0.032 0.02 0.032" euler="0 45 0"/>
      <geom class="teapot_red" type="cylinder" fromto="0.07 0.06 0.16 0.112 0.096 0.18" size="0.026"/>
      <geom class="teapot_yellow" type="cylinder" fromto="-0.08 -0.06 0.15 -0.122 -0.091 0.16" size="0.028"/>
      <geom class="teapot_red" type="box" pos="-0.113 0.07 0.1" size="0.016 0.02 0.02" euler="0 0 -35"/>
    </body>
  </worldbody>
</mujoco>
