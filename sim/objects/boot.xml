<mujoco model="boot">
  <default>
    <default class="boot_black"><geom rgba="0.1 0.1 0.11 1"/></default>
    <default class="boot_yellow"><geom rgba="0.95 0.78 0.12 1"/></default>
    <default class="boot_brown"><geom rgba="0.52 0.31 0.14 1"/></default>
    <default class="boot_white"><geom rgba="0.93 0.92 0.88 1"/></default>
    <default class="boot_red"><geom rgba="0.8 0.13 0.11 1"/></default>
  </default>
  <worldbody>
    <body name="boot">
      <!-- Sole and heel -->
      <geom class="boot_black" type="box" pos="-0.13 0 0.02" size="0.075 0.092 0.02"/>
      <geom class="boot_black" type="box" pos="-0.02 0 0.042" size="0.19 0.1 0.012"/>
      <geom class="boot_black" type="cylinder" fromto="0.14 0 0 0.14 0 0.05" size="0.105"/>
      <geom class="boot_black" type="box" pos="0.08 0 0.017" size="0.06 0.096 0.017"/>
      <!-- Foot, toe cap and instep -->
      <geom class="boot_yellow" type="box" pos="-0.01 0 0.095" size="0.13 0.086 0.045"/>
      <geom class="boot_brown" type="ellipsoid" pos="0.135 0 0.075" size="0.105 0.096 0.075"/>
      <geom class="boot_yellow" type="cylinder" fromto="0.085 0 0.08 -0.08 0 0.2" size="0.078"/>
      <!-- Shaft, cuff and opening -->
      <geom class="boot_yellow" type="cylinder" fromto="-0.11 0 0.05 -0.11 0 0.41" size="0.094"/>
      <geom class="boot_brown" type="cylinder" fromto="-0.11 0 0.39 -0.11 0 0.44" size="0.103"/>
      <geom class="boot_black" type="cylinder" fromto="-0.11 0 0.42 -0.11 0 0.445" size="0.084"/>
      <!-- Laces -->
      <geom class="boot_white" type="box" pos="0.05 0 0.2" size="0.012 0.05 0.011" euler="0 36 12"/>
      <geom class="boot_white" type="box" pos="0.005 0 0.235" size="0.012 0.05 0.011" euler="0 36 -12"/>
      <geom class="boot_white" type="box" pos="-0.014 0 0.29" size="0.014 0.05 0.011" euler="14 0 0"/>
      <geom class="boot_white" type="box" pos="-0.014 0 0.345" size="0.014 0.05 0.011" euler="-14 0 0"/>
      <!-- Badge on the right, zip on the left, tag by the toe -->
      <geom class="boot_red" type="cylinder" fromto="-0.125 -0.07 0.29 -0.13 -0.102 0.29" size="0.04"/>
      <geom class="boot_black" type="box" pos="-0.09 0.091 0.27" size="0.012 0.011 0.1"/>
      <geom class="boot_red" type="box" pos="0.04 0.086 0.095" size="0.035 0.01 0.02"/>
      <!-- Pull tab and heel patch -->
      <geom class="boot_red" type="box" pos="-0.212 0.03 0.43" size="0.011 0.02 0.055" euler="0 0 -17"/>
      <geom class="boot_brown" type="box" pos="-0.188 -0.04 0.12" size="0.014 0.035 0.05" euler="0 0 27"/>
    </body>
  </worldbody>
</mujoco>
