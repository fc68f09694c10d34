<mujoco model="duck">
  <default>
    <default class="duck_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
    <default class="duck_orange"><geom rgba="0.95 0.45 0.08 1"/></default>
    <default class="duck_black"><geom rgba="0.1 0.1 0.11 1"/></default>
    <default class="duck_red"><geom rgba="0.8 0.13 0.11 1"/></default>
    <default class="duck_blue"><geom rgba="0.14 0.32 0.78 1"/></default>
  </default>
  <worldbody>
    <body name="duck">
      <!-- Body, raised tail and head -->
      <geom class="duck_yellow" type="ellipsoid" pos="-0.02 0 0.115" size="0.19 0.135 0.115"/>
      <geom class="duck_yellow" type="box" pos="-0.19 0 0.19" size="0.06 0.042 0.022" euler="0 45 0"/>
      <geom class="duck_yellow" type="sphere" pos="0.09 0.01 0.285" size="0.088"/>
      <!-- Bill and eyes; the head is turned to the left -->
      <geom class="duck_orange" type="ellipsoid" pos="0.185 0.04 0.265" size="0.062 0.048 0.02" euler="0 0 18"/>
      <geom class="duck_black" type="cylinder" fromto="0.12 0.06 0.31 0.135 0.081 0.319" size="0.015"/>
      <geom class="duck_black" type="cylinder" fromto="0.142 -0.012 0.31 0.165 -0.023 0.319" size="0.015"/>
      <!-- Wings: the right one folded, the left one lifted -->
      <geom class="duck_orange" type="ellipsoid" pos="-0.04 -0.12 0.13" size="0.1 0.028 0.052" euler="0 12 0"/>
      <geom class="duck_red" type="ellipsoid" pos="-0.05 0.125 0.16" size="0.1 0.028 0.052" euler="0 35 0"/>
      <!-- Scarf with one loose end -->
      <geom class="duck_red" type="cylinder" fromto="0.075 0.005 0.198 0.085 0.005 0.224" size="0.078"/>
      <geom class="duck_red" type="box" pos="0.135 -0.072 0.17" size="0.011 0.022 0.045" euler="0 -28 -40"/>
      <!-- Tilted hat -->
      <geom class="duck_blue" type="cylinder" fromto="0.08 -0.005 0.355 0.076 -0.011 0.375" size="0.066"/>
      <geom class="duck_blue" type="cylinder" fromto="0.078 -0.008 0.365 0.068 -0.025 0.42" size="0.042"/>
      <!-- Feet and a patch beside the tail -->
      <geom class="duck_orange" type="box" pos="0.08 0.06 0.012" size="0.08 0.032 0.012" euler="0 0 20"/>
      <geom class="duck_orange" type="box" pos="0.06 -0.065 0.012" size="0.08 0.032 0.012" euler="0 0 -25"/>
      <geom class="duck_blue" type="cylinder" fromto="-0.14 0.04 0.11 -0.192 0.07 0.115" size="0.026"/>
    </body>
  </worldbody>
</mujoco>
